"""The DPO paper's study, DPO's speed, and DPO beside the orbital models."""
