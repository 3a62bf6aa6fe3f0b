"""The public functions, one file each: labelled data in, a result out."""
