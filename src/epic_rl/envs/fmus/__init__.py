"""Plants that are given as an FMU, as Modelica and Simulink export them."""
