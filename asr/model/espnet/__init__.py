"""Reading ESPnet2 Conformer models, with no ESPnet installed."""
