"""What cameras give, checked and in the forms that the front end works with."""
