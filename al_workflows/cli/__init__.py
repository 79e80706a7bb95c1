"""The alw command: parse, call one public function, print."""
