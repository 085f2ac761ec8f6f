import os

# Otherwise ONNX Runtime, which the tests compare with, tries to report each session over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
