"""What is measured of pairs and of features. A measure that is undefined is NaN."""
