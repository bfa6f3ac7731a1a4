"""Runs passes on a GPU without launching each kernel from Python."""
