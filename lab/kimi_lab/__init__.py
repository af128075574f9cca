"""Local nodes and labelled stand-ins, to rehearse at no cost. Never evidence about K3."""
