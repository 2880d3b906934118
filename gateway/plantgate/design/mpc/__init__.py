"""An offset-free linear MPC, as a rival for policies on a twin. It never runs on a plant."""
