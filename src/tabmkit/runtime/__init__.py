"""Prediction from a trained model, its file and its ONNX export, without torch."""

from tabmkit.runtime.predictor import Predictor

__all__ = ["Predictor"]
