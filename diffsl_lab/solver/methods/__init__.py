"""The methods of integration. A new one is a file that defines a `Method`, and a row in `table`."""
