"""These `nn.Module` classes hold the parameters and settings of the ops."""
