"""How a CT image is made: projection, reconstruction, spectra and noise. Needs torch."""
