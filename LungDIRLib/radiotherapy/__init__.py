"""What a registration is for: contours, 4D CT, ventilation and dose."""
