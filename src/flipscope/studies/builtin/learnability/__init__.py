"""Which Boolean functions does training find?"""
