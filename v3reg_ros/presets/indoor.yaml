# Depth cameras, from a tabletop to a hall. Every other setting has its default.
surface:
  match_ground: true
