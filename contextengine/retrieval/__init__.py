"""Code and documents as Sources, over the one search and the one packer."""
