"""Reading files and folders, and downloading named data sets."""
