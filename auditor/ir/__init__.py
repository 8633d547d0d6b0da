"""The intermediate representation: a hash-consed graph of values, and the events that produced them."""
