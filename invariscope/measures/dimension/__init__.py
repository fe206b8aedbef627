"""In how many directions a layer's features vary over the images."""
