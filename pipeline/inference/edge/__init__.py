"""Exports a published model to ONNX or LiteRT, and tries the file in that runtime."""
