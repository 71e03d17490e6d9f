"""What is where in a chest CT: the field of view, the body, the lungs and the chest cavity."""
