"""Backbones as data: weights, preprocessing, layers and their layout."""

from invariscope.models.discovery.layers import find_layers

__all__ = ["find_layers"]
