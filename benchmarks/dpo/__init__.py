"""The DPO paper's study, and DPO's speed."""
