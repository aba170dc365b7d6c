"""Bits, Fourier spectra and covering designs."""
