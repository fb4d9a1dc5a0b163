"""The DPO paper's study, and DPO beside its rivals."""
