"""The loop of serving, capturing, labelling and retraining: its drill, and the speed of its parts."""
