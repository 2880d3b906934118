"""`make bench-control`: learned policies against a PI, an MPC and Stable-Baselines3, on five public plants."""
