"""Lightning modules for the stages that are trained by gradient steps."""
