"""The twin that a command's PLANT names, and how it joins a loop of a site."""
