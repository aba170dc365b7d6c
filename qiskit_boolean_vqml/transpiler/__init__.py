"""Where circuits go on a device: low-error lines and packing slots."""
