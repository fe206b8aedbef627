"""The N×N correlations between the images' features."""
