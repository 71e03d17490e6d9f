"""4D CT: phases, target motion and composite images."""
