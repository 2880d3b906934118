"""The function block that decides who has a loop: one set of rules, behind the tags of each kind of DCS."""
