"""Put the files of several days and sensors on one axis of time."""
