"""All that Rankle knows of one library lies in that library's folder. The core imports none."""
