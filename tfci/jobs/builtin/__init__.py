"""The jobs that come with tfci. Most replace one of TensorFlow's scripts."""
