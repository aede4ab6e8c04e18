"""The kernel head: a classifier on frozen features that is solved for, and cross-validated, in seconds."""
