"""Runs the DAG on this machine, with BeamDagRunner."""
