"""What the gateway, the policies and the simulator share: errors for users, and reading their files."""
