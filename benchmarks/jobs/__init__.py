"""Every job that users run, from Python and from the shell, beside its floor."""
