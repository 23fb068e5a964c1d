"""From cases and controls to named views of the cases, and a partition for each k."""
