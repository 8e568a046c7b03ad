"""Collaborators and instance-wise hint discovery: Eq. 2-7."""
