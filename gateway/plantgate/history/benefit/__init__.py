"""What a trial shows: is the policy better than what the plant had, and by how much?"""
