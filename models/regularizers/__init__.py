"""One file per regularizer, so that editing one outdates only the cells that use it.

Section numbers refer to Goodfellow, Bengio and Courville, "Deep Learning" (2016).
"""
