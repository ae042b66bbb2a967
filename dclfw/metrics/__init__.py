"""The diagnostics as torchmetrics metrics. Each computes NaN for what is undefined."""
