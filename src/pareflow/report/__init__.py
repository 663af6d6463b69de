"""From measurements to `results.csv`, `metrics.json` and `index.html`."""
