"""Policy folders: load them, ask them, make them."""

import os

# onnxruntime reports to Microsoft and stores a device id unless this is set before it is first imported. Its
# disable_telemetry_events() comes too late. Only this package imports it, so every path passes here first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
