"""Small pieces that most packages use: files, stored JSON, notebooks, HTML and progress."""
