"""The KRR paper's study."""
