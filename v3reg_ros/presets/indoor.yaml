# Depth cameras, from a tabletop to a hall. Every other setting has its default.
surface:
  match_ground: true
training:
  data:
    generated: {room: 70, hall: 20, tabletop: 6}
    augmentation: {scale: 0.2}
