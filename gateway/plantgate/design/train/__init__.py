"""`policy train`: learn a policy on a twin."""
