"""What the refiner and the critic are told, and how their replies are read. No Temporal."""
