"""Who may write: modes, the handshake with the DCS, and approvals."""
