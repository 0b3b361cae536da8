"""One file for each verb. They wire the layers below together."""
